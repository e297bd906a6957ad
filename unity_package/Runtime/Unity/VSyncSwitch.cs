using UnityEngine;

namespace UnityBridge
{
    /// <summary>
    /// Turns vSync off while a build runs faster than real time, since it would hold even a headless one to
    /// a display's rate. At time scale 1 it is turned on again, and keeps the game in real time.
    /// </summary>
    [AddComponentMenu("")]
    sealed class VSyncSwitch : MonoBehaviour
    {
        static VSyncSwitch s_Current;

        int m_GamesOwnCount;

        /// <summary>Not in the Editor, which would keep the change in the project's settings.</summary>
        public static void Install()
        {
            if (s_Current == null && !Application.isEditor)
            {
                s_Current = new GameObject("unitybridge vSync").AddComponent<VSyncSwitch>();
                DontDestroyOnLoad(s_Current.gameObject);
            }
        }

        // In each frame, since a new quality level brings its own count.
        void Update()
        {
            if (Time.timeScale > 1f && QualitySettings.vSyncCount != 0)
            {
                (m_GamesOwnCount, QualitySettings.vSyncCount) = (QualitySettings.vSyncCount, 0);
            }
            else if (Time.timeScale <= 1f && m_GamesOwnCount != 0)
            {
                (QualitySettings.vSyncCount, m_GamesOwnCount) = (m_GamesOwnCount, 0);
            }
        }
    }
}
